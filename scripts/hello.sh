# The command of the sandbox that `make run` shows. Its count of visits and its
# start time are only in memory, so they prove that a wake kept the process.
mkdir -p /www/cgi-bin
cat >/www/cgi-bin/index.cgi <<'CGI'
#!/bin/sh
read -r visits </dev/shm/visits
echo $((visits += 1)) >/dev/shm/visits
printf 'Content-Type: text/plain\r\n\r\nHello! This is visit %s to the process that started at %s.\n' "$visits" "$STARTED"
CGI
chmod +x /www/cgi-bin/index.cgi
echo 0 >/dev/shm/visits
STARTED=$(date '+%F %T %Z') exec httpd -f -p 8080 -h /www
