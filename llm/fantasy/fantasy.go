// Package fantasy lets Rein use the models and tools of charm.land/fantasy.
//
// To Rein's shared client a Fantasy model is one more host, reached through a
// transport that never leaves the process. Histories are therefore mended,
// failures classed and silences bounded as they are for the built-in vendors.
package fantasy

import (
	"cmp"
	"net/http"
	"time"

	"charm.land/fantasy"

	"github.com/rein/rein/llm"
	"github.com/rein/rein/llm/internal/catalog"
	"github.com/rein/rein/llm/internal/wire"
)

// Options adjust a model. A nil *Options means the defaults.
type Options struct {
	// Call is what each call starts from. It is the place for ProviderOptions,
	// headers and sampling. Its Prompt is ignored, and its Tools are added to.
	Call fantasy.Call
	// Info overrides the built-in facts about the model, field by field. The name
	// defaults to "fantasy/PROVIDER/MODEL", and the media to images and PDFs.
	Info llm.Info
	// StallTimeout is the longest wait for the next part of a reply. The default
	// is 15 minutes.
	StallTimeout time.Duration
}

// Model returns a Fantasy model as a Rein model.
func Model(model fantasy.LanguageModel, opts *Options) llm.Model {
	o := *cmp.Or(opts, &Options{})
	o.Info.Name = cmp.Or(o.Info.Name, "fantasy/"+model.Provider()+"/"+model.Model())
	vendor, media := model.Provider(), []string{"image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"}
	if vendor == google {
		vendor, media = "gemini", append(media, "audio/*", "video/*")
	}
	known := catalog.Lookup(vendor, model.Model(), media)
	o.Info.Window = cmp.Or(o.Info.Window, known.Window)
	o.Info.MaxOutput = cmp.Or(o.Info.MaxOutput, known.MaxOutput)
	o.Info.Price = cmp.Or(o.Info.Price, known.Price)
	o.Info.NoForcedTools = o.Info.NoForcedTools || known.NoForcedTools
	if o.Info.Media == nil {
		o.Info.Media = known.Media
	}

	// Fantasy hides keep-alives, so being idle and being stalled look alike.
	stall := cmp.Or(o.StallTimeout, 15*time.Minute)
	client := wire.New("compatible", "", &llm.Options{BaseURL: "http://fantasy.invalid", APIKey: "none", Info: o.Info,
		Client: &http.Client{Transport: &transport{model, o.Call}}, IdleTimeout: 2 * stall, StallTimeout: stall}, o.Info.Media...)
	client.Dialect = dialect{}
	// Media never go inside a result, where a provider may drop the whole result.
	client.Rules = wire.Rules{History: "Messages", ValidID: func(id string) bool { return len(id) <= 40 && wire.Plain(id, "_-") }}
	return client
}

// google is the name of Fantasy's provider for Gemini.
const google = "google"
