# Runs inside the new root, once its packages are installed. It does what a Dockerfile for each service would.

ln -sf /dev/stdout /var/log/nginx/access.log
ln -sf /dev/stderr /var/log/nginx/error.log
sed -i 's|^pid .*|pid /var/lib/nginx/nginx.pid;|; /^user /d; s|^worker_processes .*|worker_processes 2;|' /etc/nginx/nginx.conf
chown -R www-data: /var/lib/nginx /var/www/html

install -d -o postgres -g postgres -m 700 /var/lib/postgresql/data /run/postgresql
cat >/usr/local/bin/start-postgres <<'START'
#!/bin/sh -e
if [ ! -e "$PGDATA/PG_VERSION" ]; then
    initdb --auth trust --no-sync
    echo 'host all all all trust' >>"$PGDATA/pg_hba.conf"
fi
exec postgres -c listen_addresses='*'
START
chmod 755 /usr/local/bin/start-postgres

useradd --create-home --password '*' keeper
su keeper -c 'cd; mkdir .ssh; ssh-keygen -qN "" -t ed25519 -f host_key; ssh-keygen -qN "" -t ed25519 -f key; cp key.pub .ssh/authorized_keys'
install -o www-data -m 600 /home/keeper/key /etc/client_key

# As in an image from a registry, the engine is counted on for these.
: >/etc/hosts
: >/etc/hostname
: >/etc/resolv.conf
