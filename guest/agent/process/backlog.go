package process

import "github.com/rouse-vm/rouse/guest/protocol"

// backlog holds the last protocol.MaxBacklog bytes of some output. The byte with
// offset n is at n%MaxBacklog, and ring grows to that size only as it is needed.
type backlog struct {
	ring []byte
	end  uint64
}

func (b *backlog) write(p []byte) {
	for len(p) > 0 {
		n := min(len(p), protocol.MaxBacklog-len(b.ring))
		if n > 0 {
			b.ring = append(b.ring, p[:n]...)
		} else {
			n = copy(b.ring[b.end%protocol.MaxBacklog:], p)
		}
		b.end, p = b.end+uint64(n), p[n:]
	}
}

// since returns a copy of what is held from an offset on, and the offset where that starts.
func (b *backlog) since(offset uint64) (start uint64, output []byte) {
	start = min(max(offset, b.end-uint64(len(b.ring))), b.end)
	if start == b.end {
		return start, nil
	}
	output = make([]byte, b.end-start)
	n := copy(output, b.ring[start%protocol.MaxBacklog:])
	copy(output[n:], b.ring)
	return start, output
}
