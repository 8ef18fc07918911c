services:
  Desk:
    x-default: true
    image: python:3.12-bookworm
    x-local: true
    command: tail -f /dev/null
    working_dir: /root
    mem_limit: 256m
    environment:
      COLOUR: ${SAMPLE_METADATA_FAVOURITE_COLOUR}
      WORD: ${WORD}
      LEAKED: ${PLUMBLINE_TOKEN:-}
    depends_on:
      web_1: {condition: service_healthy}
      seed: {condition: service_completed_successfully}
  web_1:
    build: .
    image: nobody/pulls-this
    command: httpd -f -p 8000 -h /site
    healthcheck: {test: "wget -qO- http://127.0.0.1:8000", interval: 1s}
    mem_limit: 128m
    volumes: [./site:/site:ro]
  seed:
    image: app
    command: id
    mem_limit: 128m
