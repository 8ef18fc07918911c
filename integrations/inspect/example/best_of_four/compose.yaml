services:
  default:
    image: python:3.12-bookworm
    command: tail -f /dev/null
    network_mode: none
    mem_limit: 256m
    working_dir: /tmp
