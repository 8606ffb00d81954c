package api_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
)

func TestPortOptionsComeInAnyOrderAndCase(t *testing.T) {
	for text, want := range map[string]api.Port{
		"8080":                          {Port: 8080},
		"1:public":                      {Port: 1, Public: true},
		"65535:h2c:no-wake:public":      {Port: 65535, Public: true, NoWake: true, H2C: true},
		"80:host=localhost:5173:public": {Port: 80, Host: "localhost:5173", Public: true},
		"80:Publish=[::1]:15432:h2c":    {Port: 80, Publish: "[::1]:15432", H2C: true},
		"80:ready_path=/Up?deep=1: publish = 0.0.0.0:81":   {Port: 80, ReadyPath: "/Up?deep=1", Publish: "0.0.0.0:81"},
		"80:domain=a.test:no-wake-path=/a/*:domain=b.test": {Port: 80, Domains: []string{"a.test", "b.test"}, NoWakePaths: []string{"/a/*"}},
		"  80 : PUBLIC : no_wake\t":                        {Port: 80, Public: true, NoWake: true},
	} {
		if got, err := api.ParsePort(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestABadPortGivesTheValidForm(t *testing.T) {
	const number, option = "1 to 65535", "PORT[:public][:no-wake][:h2c]"
	for text, want := range map[string]string{
		"": number, "0": number, "65536": number, "-1": number, "http": number, ":public": number, "80/tcp": number,
		"8080:80": option, "80:": option, "80:pubic": option, "80:public,h2c": option,
		"80:public=false": option, "80:host": option, "80:ready-path=/a:pubic": option, "80:domain=https://a.test": option,
		"80:host=": "no value", "80:host=a:host=b": "twice",
	} {
		if got, err := api.ParsePort(text); err == nil || !strings.Contains(err.Error(), want) || got.Public {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func FuzzPortReadsWhatItWrites(f *testing.F) {
	f.Add("8080:public:no-wake:h2c")
	f.Add("80:host=[::1]:80:publish=1:domain=a:no-wake-path=/b:ready-path=/c")
	f.Fuzz(func(t *testing.T, text string) {
		port, err := api.ParsePort(text)
		if err != nil {
			return
		}
		if again, err := api.ParsePort(port.String()); err != nil || !reflect.DeepEqual(again, port) || port.Port == 0 {
			t.Errorf("%q became %+v, then %+v, %v", text, port, again, err)
		}
		if port.Public && !strings.Contains(strings.ToLower(text), "public") {
			t.Errorf("%q became %+v", text, port)
		}
	})
}
