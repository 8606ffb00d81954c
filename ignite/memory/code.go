package memory

import (
	"bytes"
	"maps"
	"os"
	"slices"

	"github.com/rouse-vm/rouse/internal/mapped"
	"github.com/rouse-vm/rouse/internal/sparse"
)

// Code is the pages of a guest whose translations an emulator keeps for the next
// guest, and the bytes that those were made from.
type Code struct {
	runs []run
	// A page is in patched if the guest wrote to it, and else in the base.
	patched  map[uint32][]byte
	base     mapped.File
	baseInfo os.FileInfo
}

// ReadCode picks the code of a paused guest by its page tables. rest is all else that it
// can have run: every other page but those that have never held anything. So a wrong
// pick costs only time.
func ReadCode(dir string, ram RAM, roots []uint64) (_ *Code, rest []Span, err error) {
	base, err := OpenBase(dir)
	if err != nil {
		return nil, nil, err
	}
	defer base.Close()
	c := &Code{patched: map[uint32][]byte{}}
	if c.baseInfo, err = base.Stat(); err != nil {
		return nil, nil, err
	}
	pages, err := ram.executable(roots)
	if err != nil {
		return nil, nil, err
	}
	isRest := make([]bool, ram.size/pageSize)
	if err := sparse.EachExtent(base, func(start, end int64) error {
		for page := start / pageSize; page*pageSize < min(end, ram.size); page++ {
			isRest[page] = true
		}
		return nil
	}); err != nil {
		return nil, nil, err
	}
	_, written, err := ram.survey()
	if err != nil {
		return nil, nil, err
	}
	if err := ram.read(written, func(runs []run, contents []byte) error {
		for page, content := range eachPage(runs, contents) {
			isRest[page] = true
			if _, isCode := slices.BinarySearch(pages, page); isCode {
				c.patched[page] = bytes.Clone(content)
			}
		}
		return nil
	}); err != nil {
		return nil, nil, err
	}
	for _, page := range pages {
		c.runs, isRest[page] = extend(c.runs, page), false
	}
	for page, is := range isRest {
		if is {
			rest = join(rest, Span{int64(page) * pageSize, pageSize})
		}
	}
	c.base, err = mapped.Open(base, ram.size)
	return c, rest, err
}

// join adds a span that comes after all others.
func join(spans []Span, s Span) []Span {
	if last := len(spans) - 1; last >= 0 && spans[last].Offset+spans[last].Size == s.Offset {
		spans[last].Size += s.Size
		return spans
	}
	return append(spans, s)
}

// Stale returns the parts of the code that are different in an image.
func (c *Code) Stale(base *os.File, delta *Delta) (stale []Span, err error) {
	info, err := base.Stat()
	if err != nil {
		return nil, err
	}
	theirs, sameBase := c.base, os.SameFile(info, c.baseInfo)
	if !sameBase {
		if theirs, err = mapped.Open(base, int64(len(c.base))); err != nil {
			return nil, err
		}
		defer theirs.Close()
		prefetch(base, c.runs)
	}
	changed := make(map[uint32][]byte, len(delta.pages)/pageSize)
	maps.Insert(changed, eachPage(delta.runs, delta.pages))
	err = mapped.Guard(func() error {
		for _, r := range c.runs {
			for page := r.first; page < r.first+r.count; page++ {
				old, next := c.patched[page], changed[page]
				if old == nil && next == nil && sameBase {
					continue
				}
				if old == nil {
					old = c.base[run{first: page}.offset():][:pageSize]
				}
				if next == nil {
					next = theirs[run{first: page}.offset():][:pageSize]
				}
				if s := difference(old, next); s.Size > 0 {
					stale = join(stale, Span{int64(page)*pageSize + s.Offset, s.Size})
				}
			}
		}
		return nil
	})
	return stale, err
}

// difference covers all bytes in which two pages differ. A kernel patches its code a
// few bytes at a time, and the rest of such a page is still good.
func difference(a, b []byte) Span {
	const grain = 64
	if bytes.Equal(a, b) {
		return Span{}
	}
	start, end := 0, pageSize
	for bytes.Equal(a[start:start+grain], b[start:start+grain]) {
		start += grain
	}
	for bytes.Equal(a[end-grain:end], b[end-grain:end]) {
		end -= grain
	}
	return Span{int64(start), int64(end - start)}
}

// Close lets go of the base.
func (c *Code) Close() { c.base.Close() }
