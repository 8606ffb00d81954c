package embedded

// The parts of Caddy that ordinary sites use. Each one more slows every build.
import (
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/caddyauth"                // basic_auth
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/encode/gzip"              // encode
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/encode/zstd"              // encode
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/fileserver"               // file_server, try_files
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"                  // header, request_header
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/logging"                  // log_append
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/map"                      // map
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/requestbody"              // request_body
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"             // reverse_proxy
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy/fastcgi"     // php_fastcgi
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy/forwardauth" // forward_auth
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"                  // rewrite, uri, handle_path
	_ "github.com/caddyserver/caddy/v2/modules/caddytls/standardstek"              // TLS session tickets
	_ "github.com/caddyserver/caddy/v2/modules/filestorage"                        // storage file_system
	_ "github.com/caddyserver/caddy/v2/modules/logging"                            // log
)
