package workspace

import (
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	redacted = "[secret]"
	// minFragment is the shortest part of a value that is worth hiding.
	minFragment = 4
	// minWord is the shortest word of a value that is hidden wherever it stands.
	minWord = 8
)

// Redact hides the values of secrets in the tail of a command's output. The tail
// may begin, and a command that was cut off may end, in the middle of one.
func Redact(output string, secrets []protocol.Secret) string {
	// A cut inside a character leaves this in its place.
	output = strings.Trim(output, "\uFFFD")
	hidden := make([]bool, len(output))
	hide := func(from, length int) {
		for i := range length {
			hidden[from+i] = true
		}
	}
	for _, value := range forms(secrets) {
		for at := 0; at+len(value) <= len(output); at++ {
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

// forms lists the texts to hide. Shells and echo drop the white space around a
// value and change that inside it, as in a key of several lines.
func forms(secrets []protocol.Secret) (all []string) {
	for _, s := range secrets {
		words := strings.Fields(s.Value)
		if len(words) > 0 {
			all = append(all, strings.TrimSpace(s.Value))
		}
		if len(words) > 1 {
			all = append(all, strings.Join(words, " "))
			all = append(all, slices.DeleteFunc(words, func(word string) bool { return len(word) < minWord })...)
		}
	}
	return all
}
