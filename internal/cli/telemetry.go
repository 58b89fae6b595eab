package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/rein/rein"
	"github.com/rein/rein/internal/screen"
	"github.com/rein/rein/otel"
)

// flushTimeout is how long an absent collector can hold up the exit.
const flushTimeout = 3 * time.Second

// exports reports whether the environment asks for a signal, TRACES or METRICS, to be sent.
func (a *app) exports(signal string) bool {
	env := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv("OTEL_" + name))) }
	setting := func(name string) string {
		return cmp.Or(env("EXPORTER_OTLP_"+signal+"_"+name), env("EXPORTER_OTLP_"+name))
	}
	// The variables may be meant for other programs, so one that can't be followed stops no work.
	switch exporter := env(signal + "_EXPORTER"); {
	case env("SDK_DISABLED") == "true" || exporter == "none" || exporter == "" && setting("ENDPOINT") == "":
	case exporter != "" && !strings.Contains(exporter, "otlp"):
		a.tell.Print(screen.Yellow, "No %s are exported: OTEL_%s_EXPORTER must be otlp or none", strings.ToLower(signal), signal)
	case setting("PROTOCOL") == "grpc":
		a.tell.Print(screen.Yellow, "No %s are exported: set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, with the collector's HTTP port (often 4318)", strings.ToLower(signal))
	default:
		return true
	}
	return false
}

// exportTelemetry sends an agent's traces and metrics where the OTEL_ variables say, if anywhere.
func (a *app) exportTelemetry(ctx context.Context, agent *rein.Agent) error {
	traces, metrics := a.exports("TRACES"), a.exports("METRICS")
	if !traces && !metrics {
		return nil
	}
	// The first failure is told at the end, where it breaks into no other output.
	failures := make(chan error, 1)
	failed := func(err error) {
		if err != nil {
			select {
			case failures <- err:
			default:
			}
		}
	}
	global.SetErrorHandler(global.ErrorHandlerFunc(failed))
	var shutdowns []func(context.Context) error
	a.atExit(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		var all sync.WaitGroup
		for _, shutdown := range shutdowns {
			all.Go(func() { failed(shutdown(ctx)) })
		}
		all.Wait()
		if len(failures) > 0 {
			a.tell.Print(screen.Yellow, "Some telemetry was not exported: %v", <-failures)
		}
	})

	res, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "rein")), resource.WithTelemetrySDK(), resource.WithFromEnv())
	failed(err) // the attributes that could be read are there
	capture := strings.ToLower(os.Getenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"))
	opts := &otel.Options{Content: capture == "true" || capture == "span_only" || capture == "span_and_event"}
	if traces {
		exporter, err := otlptracehttp.New(ctx)
		if err != nil {
			return fmt.Errorf("the OTEL_EXPORTER_OTLP_ variables: %w", err)
		}
		provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(res))
		opts.Tracers, shutdowns = provider, append(shutdowns, provider.Shutdown)
	}
	if metrics {
		exporter, err := otlpmetrichttp.New(ctx)
		if err != nil {
			return fmt.Errorf("the OTEL_EXPORTER_OTLP_ variables: %w", err)
		}
		provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)), sdkmetric.WithResource(res))
		opts.Meters, shutdowns = provider, append(shutdowns, provider.Shutdown)
	}
	agent.Hooks = append(agent.Hooks, rein.Hook{Around: joinCallersTrace}, otel.Hook(opts))
	return nil
}

// joinCallersTrace puts a run under the span of the program that started this one, such as a CI job.
func joinCallersTrace(ctx context.Context, _ *rein.Step) (context.Context, func()) {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": os.Getenv("TRACEPARENT"), "tracestate": os.Getenv("TRACESTATE")})
	}
	return ctx, func() {}
}
