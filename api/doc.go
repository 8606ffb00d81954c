// Package api holds the public types and error codes of Rouse's REST API, and
// the Go client for it. It imports no other package of Rouse.
package api
