package rest

import (
	"reflect"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

func (s *server) humaConfig(version string) huma.Config {
	schemas := huma.NewMapRegistry("#/components/schemas/", huma.DefaultSchemaNamer)
	describeAs[problem, api.Error](schemas)
	describeAs[api.Duration, durationSchema](schemas)
	describeAs[durationParam, durationSchema](schemas)
	describeAs[api.Size, sizeSchema](schemas)
	describeAs[api.Status, statusSchema](schemas)
	describeAs[api.Depth, depthSchema](schemas)
	describeAs[api.NetworkMode, networkModeSchema](schemas)
	describeAs[api.OperationKind, operationKindSchema](schemas)
	describeAs[api.OperationStatus, operationStatusSchema](schemas)
	describeAs[api.EventKind, eventKindSchema](schemas)
	describeAs[api.Capability, capabilitySchema](schemas)
	describeAs[api.TokenKind, tokenKindSchema](schemas)
	describeAs[api.Code, codeSchema](schemas)

	format := huma.Format{Marshal: huma.DefaultJSONFormat.Marshal, Unmarshal: decodeJSON}
	return huma.Config{
		OpenAPI: &huma.OpenAPI{
			OpenAPI: "3.1.0",
			Info: &huma.Info{
				Title:       "Rouse",
				Version:     version,
				Description: "Sandboxes that park when idle and wake on a request.",
			},
			Components: &huma.Components{
				Schemas:         schemas,
				SecuritySchemes: map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}},
			},
			OnAddOperation: []huma.AddOpFunc{s.noteRule, s.noteAction},
			Security:       []map[string][]string{{"token": {}}},
		},
		Formats: map[string]huma.Format{
			"application/json": format,
			"json":             format,
			// This is what `curl -d` calls a body unless told otherwise.
			"application/x-www-form-urlencoded": format,
		},
		DefaultFormat: "application/json",
		// A mistyped filter must not quietly select everything.
		RejectUnknownQueryParameters: true,
		Transformers:                 []huma.Transformer{s.transformProblem},
	}
}

// describeAs gives T the schema of Description, since package api does not import huma.
func describeAs[T, Description any](schemas huma.Registry) {
	schemas.RegisterTypeAlias(reflect.TypeFor[T](), reflect.TypeFor[Description]())
}

// durationParam is a duration in a query. huma would read a bare api.Duration as an integer.
type durationParam struct{ api.Duration }

type (
	durationSchema        struct{}
	sizeSchema            struct{}
	statusSchema          struct{}
	depthSchema           struct{}
	networkModeSchema     struct{}
	operationKindSchema   struct{}
	operationStatusSchema struct{}
	eventKindSchema       struct{}
	capabilitySchema      struct{}
	tokenKindSchema       struct{}
	codeSchema            struct{}
)

// The keywords in Extensions are published but not checked by huma. That leaves
// durations and sizes to their parsers, which explain a mistake better.

func (durationSchema) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{
		Description: "Numbers with ms, s, m, h or d, or none.",
		Examples:    []any{"90s", "1h30m", "7d", "none"},
		Extensions: map[string]any{
			"type":    huma.TypeString,
			"pattern": `^(none|0|([0-9]*\.?[0-9]+(d|h|m|s|ms|us|ns))+)$`,
		},
	}
}

func (sizeSchema) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{
		Description: "A number of bytes. A request may also give text like 512MiB.",
		Examples:    []any{512 * api.MiB, "512MiB"},
		Extensions:  map[string]any{"type": []string{huma.TypeInteger, huma.TypeString}},
	}
}

func (statusSchema) Schema(huma.Registry) *huma.Schema { return enum(api.Statuses()...) }

// The depth is empty for a sandbox that has never woken.
func (depthSchema) Schema(huma.Registry) *huma.Schema {
	return enum("", api.DepthWarm, api.DepthMemory, api.DepthCold)
}

func (networkModeSchema) Schema(huma.Registry) *huma.Schema {
	return enum(api.NetworkByPolicy, api.NetworkNone)
}

func (operationKindSchema) Schema(huma.Registry) *huma.Schema {
	return enum(api.OperationCreate, api.OperationPark, api.OperationWake, api.OperationFork,
		api.OperationSnapshot, api.OperationRestore, api.OperationUpgrade, api.OperationRemove)
}

func (operationStatusSchema) Schema(huma.Registry) *huma.Schema {
	return enum(api.OperationRunning, api.OperationSucceeded, api.OperationFailed)
}

func (eventKindSchema) Schema(huma.Registry) *huma.Schema {
	return enum(api.EventStatus, api.EventUpdated, api.EventSnapshot, api.EventHookFailed, api.EventWarning)
}

func (capabilitySchema) Schema(huma.Registry) *huma.Schema { return enum(api.Capabilities()...) }

func (tokenKindSchema) Schema(huma.Registry) *huma.Schema {
	return enum(api.TokenAdmin, api.TokenSession, api.TokenLink, api.TokenTicket, api.TokenCookie)
}

func (codeSchema) Schema(huma.Registry) *huma.Schema { return enum(api.Codes()...) }

func enum[T ~string](values ...T) *huma.Schema {
	schema := &huma.Schema{Type: huma.TypeString}
	for _, value := range values {
		schema.Enum = append(schema.Enum, string(value))
	}
	return schema
}
