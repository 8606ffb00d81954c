# roused --config reads this file. Its keys are the flags of `roused --help`.
data: /var/lib/rouse/data

# Sandboxes' ports. As it stands, only this machine can reach them.
listen: 127.0.0.1:8080
# To serve others over HTTPS, with a wildcard DNS record for the domain, replace that line with:
#listen: ":443"
#redirect-listen: ":80"
#domain: sandboxes.example.com
#tls-cert: wildcard.crt
#tls-key: wildcard.key

# The API and the metrics, in plain HTTP. api-host serves them over HTTPS too.
api: 127.0.0.1:7070
#api-host: api.sandboxes.example.com

# What running sandboxes may reserve. Leave the host some memory of its own.
#capacity-memory: 48GiB
#capacity-cpus: 64
#warm-cache: 4GiB
#disk-reserve: 20GiB

log-format: json
log-level: info
