package cli

import (
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
)

// progress returns a bar that counts the bytes written to it. total is -1 when it
// is not known. The bar shows only on a terminal, and Close erases it.
func (a *app) progress(description string, total int64) io.WriteCloser {
	if _, ok := terminal(a.stderr); !ok || total == 0 {
		return progressBar{}
	}
	return progressBar{progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(a.stderr),
		progressbar.OptionSetDescription(printable(description)),
		progressbar.OptionShowBytes(true),
		progressbar.OptionUseIECUnits(true),
		progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionClearOnFinish(),
	)}
}

// progressBar never fails: a total that was too low must not stop a copy.
type progressBar struct{ bar *progressbar.ProgressBar }

func (p progressBar) Write(data []byte) (int, error) {
	if p.bar != nil {
		_ = p.bar.Add(len(data))
	}
	return len(data), nil
}

func (p progressBar) Close() error {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
	return nil
}
