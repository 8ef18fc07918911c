FROM app
RUN printf other > /work/made
