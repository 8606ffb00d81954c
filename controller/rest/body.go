package rest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/rouse-vm/rouse/api"
)

// huma keeps only the text of a decoding error, so the field travels in it, between these.
const (
	fieldOpen  = "field <"
	fieldClose = ">: "
)

// decodeJSON is json.Unmarshal with errors that name the field and quote nothing
// of a malformed body, which may hold a secret.
func decodeJSON(data []byte, into any) error {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if !utf8.Valid(data) {
		return errors.New("not valid UTF-8")
	}
	err := json.Unmarshal(data, into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not valid JSON at byte %d", syntax.Offset)
	}
	if _, updates := into.(*api.UpdateRequest); err == nil && updates {
		return refuseNulls(data)
	}
	if err == nil {
		return nil
	}
	field := faultyField(data, reflect.TypeOf(into))
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("expected %s", expected(mismatch.Type))
	}
	return fieldError(field, err)
}

// expected describes the types whose values can pass the schema and still not decode.
func expected(target reflect.Type) string {
	switch {
	case target == reflect.TypeFor[api.Duration](), target == reflect.TypeFor[*api.Duration]():
		return `a duration as text, like "90s", "1h30m" or "none"`
	case target.Kind() == reflect.Int, target.Kind() == reflect.Uint16:
		return "a small whole number, with no point or exponent"
	default:
		return "a value of kind " + target.Kind().String()
	}
}

// refuseNulls is for a PATCH, where null means "clear it" to some callers and "leave
// it" to others. A TTL that stayed against the caller's wish would remove the sandbox.
func refuseNulls(data []byte) error {
	var members map[string]*json.RawMessage
	if err := json.Unmarshal(data, &members); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if members[name] == nil {
			return fieldError(name, errors.New(`is null: leave it out to keep it, or clear it with "none", "", [] or {}`))
		}
	}
	return nil
}

func fieldError(field string, err error) error {
	return fmt.Errorf("%s%s%s%w", fieldOpen, field, fieldClose, err)
}

func parseFieldError(message string) (field, text string, ok bool) {
	rest, ok := strings.CutPrefix(message, fieldOpen)
	if !ok {
		return "", "", false
	}
	return strings.Cut(rest, fieldClose)
}

// faultyField finds the path of the first member of an object that cannot be
// decoded. encoding/json does not say where a type's own parser failed.
func faultyField(data []byte, target reflect.Type) string {
	for target.Kind() == reflect.Pointer {
		target = target.Elem()
	}
	var elements []json.RawMessage
	if target.Kind() == reflect.Slice && json.Unmarshal(data, &elements) == nil {
		for i, element := range elements {
			if !fits(element, target.Elem()) {
				return joinField(fmt.Sprintf("[%d]", i), faultyField(element, target.Elem()))
			}
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	if open, _ := decoder.Token(); open != json.Delim('{') || target.Kind() != reflect.Struct {
		return ""
	}
	for decoder.More() {
		token, _ := decoder.Token()
		key, _ := token.(string)
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			return ""
		}
		for _, field := range reflect.VisibleFields(target) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if name != "" && strings.EqualFold(name, key) && !fits(value, field.Type) {
				return joinField(name, faultyField(value, field.Type))
			}
		}
	}
	return ""
}

func fits(data []byte, target reflect.Type) bool {
	return json.Unmarshal(data, reflect.New(target).Interface()) == nil
}

func joinField(outer, inner string) string {
	if strings.HasPrefix(inner, "[") {
		return outer + inner
	}
	return strings.Trim(outer+"."+inner, ".")
}

// orZero stands in for a body that was left out.
func orZero[T any](body *T) T {
	if body == nil {
		return *new(T)
	}
	return *body
}
