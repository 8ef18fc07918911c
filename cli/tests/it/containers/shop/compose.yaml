# nginx in front of an application and PostgreSQL. `debian-servers` is the image that ../debian.sh makes.
name: shop

x-database: &database
  PGHOST: db
  PGUSER: postgres
  PGPASSWORD: ${DB_PASSWORD:?set it in .env}

x-often: &often
  interval: 1s
  timeout: 30s
  retries: 60

services:
  web:
    build: {context: ., target: web}
    x-default: true
    ports: ["8080"]
    volumes:
      - ./nginx.conf:/etc/nginx/sites-enabled/default:ro
    networks: [front]
    depends_on:
      app: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, curl, -fsS, "http://localhost:8080/items"]
    mem_limit: 256m

  app:
    build: {context: ., target: app}
    environment: *database
    networks: [front, back]
    depends_on:
      migrate: {condition: service_completed_successfully}
    restart: unless-stopped
    mem_limit: 256m

  migrate:
    build: {context: ., target: db}
    entrypoint: psql -v ON_ERROR_STOP=1 -f /migrations/001.sql
    environment: *database
    volumes:
      - ./migrations:/migrations:ro
    networks: [back]
    depends_on:
      db: {condition: service_healthy}
    mem_limit: 256m

  db:
    build: {context: ., target: db}
    environment:
      POSTGRES_PASSWORD: ${DB_PASSWORD}
    volumes:
      - data:/var/lib/postgresql/data
    networks: [back]
    healthcheck:
      <<: *often
      test: pg_isready -h localhost -U postgres
    mem_limit: 512m

networks:
  front:
  back:
    internal: true

volumes:
  data:
