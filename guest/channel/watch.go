package channel

import "io"

// These let one goroutine serve many of a guest's streams, and wait on none. Its
// calls must not overlap with Guest.Serve.

// Watch has Guest.Serve call changed when the host does anything to the stream.
// changed must only take note.
func (s *Stream) Watch(changed func()) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.changed = changed
}

func (s *Stream) tell() {
	if s.changed != nil {
		s.changed()
	}
}

// Peek returns what Read would give at once, and the error that would follow it if no
// more can come. The bytes are valid until the stream is next used.
func (s *Stream) Peek() ([]byte, error) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	if s.gotEOF {
		return s.buffer.Bytes(), io.EOF
	}
	return s.buffer.Bytes(), s.err
}

// Discard counts that many of Peek's bytes as read.
func (s *Stream) Discard(n int) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.buffer.Next(n)
	s.acknowledge(n)
}

// Credit is how much Write takes without waiting for the stream's reader, and whether
// the stream has yet to be Done.
func (s *Stream) Credit() (bytes int, open bool) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	return s.credit, s.err == nil
}
