package archive

import (
	"cmp"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// runsHere gives the benefit of the doubt to what states no platform.
func runsHere(p *v1.Platform) bool {
	return p == nil || cmp.Or(p.OS, "linux") == "linux" && slices.Contains([]string{"", "amd64", "x86_64"}, p.Architecture)
}

// platformError lists the platforms that were offered in place of ours.
type platformError struct{ offered []string }

func (e *platformError) Error() string {
	return fmt.Sprintf("the image is for %s, and Rouse runs linux/amd64: build or pull it with --platform linux/amd64", list(e.offered))
}

// list quotes a few distinct words of an archive's for a message.
func list(words []string) string {
	const most = 12
	words = slices.Compact(slices.Sorted(slices.Values(words)))
	text := ""
	for i, word := range words {
		if i == most {
			return fmt.Sprintf("%s and %d more", text, len(words)-most)
		}
		if i > 0 {
			text += ", "
		}
		text += fmt.Sprintf("%.200q", word)
	}
	return text
}

// ForPlatform returns the entries of an index that may lead to an image for
// linux/amd64. Among variants such as amd64/v3 it keeps the one that asks least
// of the processor.
func ForPlatform(entries []v1.Descriptor) ([]v1.Descriptor, error) {
	var fitting []v1.Descriptor
	var others []string
	for _, entry := range entries {
		switch {
		case isAttachment(entry):
		case runsHere(entry.Platform):
			fitting = append(fitting, entry)
		default:
			others = append(others, entry.Platform.String())
		}
	}
	if len(fitting) == 0 {
		if len(others) == 0 {
			return nil, errNoImage
		}
		return nil, &platformError{others}
	}
	least := variant(slices.MinFunc(fitting, func(a, b v1.Descriptor) int { return cmp.Compare(variant(a), variant(b)) }))
	return slices.DeleteFunc(fitting, func(entry v1.Descriptor) bool { return variant(entry) != least }), nil
}

func variant(entry v1.Descriptor) string {
	if entry.Platform == nil {
		return "v1"
	}
	return cmp.Or(entry.Platform.Variant, "v1")
}

// isAttachment knows signatures, attestations and the like, which travel beside images.
func isAttachment(entry v1.Descriptor) bool {
	if entry.Platform != nil && entry.Platform.OS == "unknown" {
		return true
	}
	return entry.Annotations["io.containerd.manifest.subject"] != "" ||
		entry.MediaType != "" && !entry.MediaType.IsImage() && !entry.MediaType.IsIndex()
}
