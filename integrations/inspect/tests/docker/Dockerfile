FROM app
RUN printf built > /work/made
