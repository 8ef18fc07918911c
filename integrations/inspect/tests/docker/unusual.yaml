services:
  default:
    image: app
    command: sh -c 'printf unusual > made; exec sleep 3600'
    healthcheck: {test: cat made, interval: 1s}
    network_mode: none
    mem_limit: 128m
