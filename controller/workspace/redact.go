package workspace

import (
	"strings"

	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	redacted = "[secret]"
	// minFragment is the shortest part of a value that is worth hiding.
	minFragment = 4
)

// Redact hides the values of secrets in the tail of a command's output. The tail
// may begin, and a command that was cut off may end, in the middle of one.
func Redact(output string, secrets []protocol.Secret) string {
	hidden := make([]bool, len(output))
	hide := func(from, length int) {
		for i := range length {
			hidden[from+i] = true
		}
	}
	for _, s := range secrets {
		// Shells and echo drop the white space around a value.
		value := strings.TrimSpace(s.Value)
		for at := 0; value != "" && at+len(value) <= len(output); at++ {
			if strings.HasPrefix(output[at:], value) {
				hide(at, len(value))
			}
		}
		for n := minFragment; n < len(value) && n <= len(output); n++ {
			if strings.HasSuffix(value, output[:n]) {
				hide(0, n)
			}
			if strings.HasSuffix(output, value[:n]) {
				hide(len(output)-n, n)
			}
		}
	}
	var text strings.Builder
	for i := range len(output) {
		if !hidden[i] {
			text.WriteByte(output[i])
		} else if i == 0 || !hidden[i-1] {
			text.WriteString(redacted)
		}
	}
	return text.String()
}
