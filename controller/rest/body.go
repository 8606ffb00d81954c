package rest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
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
	if err == nil {
		return nil
	}
	field := faultyField(data, reflect.TypeOf(into))
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("does not fit a value of kind %s", mismatch.Type.Kind())
	}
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
			if name != "" && strings.EqualFold(name, key) && json.Unmarshal(value, reflect.New(field.Type).Interface()) != nil {
				return joinField(name, faultyField(value, field.Type))
			}
		}
	}
	return ""
}

func joinField(outer, inner string) string { return strings.Trim(outer+"."+inner, ".") }

// orZero stands in for a body that was left out.
func orZero[T any](body *T) T {
	if body == nil {
		return *new(T)
	}
	return *body
}
