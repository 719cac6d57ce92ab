package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/docker/api/types/versions"
	control "github.com/moby/buildkit/api/services/control"
	policy "github.com/moby/buildkit/sourcepolicy/pb"

	"github.com/tugctl/tug/internal/imagesource"
	"github.com/tugctl/tug/internal/model"
)

// refusals names each key that cannot be honoured by a daemon of that API version.
func refusals(config *types.BuildConfig, platform, apiVersion string) error {
	var errs []error
	refuse := func(when bool, key, reason string) {
		if when {
			errs = append(errs, fmt.Errorf("build.%s: %s", key, reason))
		}
	}
	const attestation = "an attestation makes every build a new image, which would restart the service at every deploy; " +
		"remove the key"
	refuse(config.Provenance != "" && config.Provenance != "false", "provenance", attestation)
	refuse(config.SBOM != "" && config.SBOM != "false", "sbom", attestation)
	refuse(config.Isolation != "" && config.Isolation != "default",
		"isolation", "it is for Windows containers; remove the key")
	refuse(!slices.Contains([]string{"", "default", "host", "none"}, config.Network),
		"network", "BuildKit has only default, host and none")
	listed := slices.ContainsFunc(config.Platforms, func(p string) bool {
		return platformName(parsePlatform(p)) == platformName(parsePlatform(platform))
	})
	refuse(len(config.Platforms) > 0 && !listed, "platforms",
		"it lacks "+platform+", which the service needs; add that, or remove the key")

	// An older BuildKit would ignore these without a word.
	old, upgrade := versions.LessThan(apiVersion,
		"1.42"), "it needs Docker 23 or later on this machine; upgrade, or remove the key"
	refuse(old && len(config.AdditionalContexts) > 0, "additional_contexts", upgrade)
	refuse(old && config.ShmSize > 0, "shm_size", upgrade)
	refuse(old && len(config.Ulimits) > 0, "ulimits", upgrade)
	return errors.Join(errs...)
}

// request translates all of the build but its contexts.
func (b build) request(ctx context.Context) (*control.SolveRequest, error) {
	config := b.service.Build
	tags, tagsErr := b.tags()
	hosts, hostsErr := b.extraHosts(ctx)
	imports, importsErr := caches("cache_from", config.CacheFrom, "registry")
	exports, exportsErr := caches("cache_to", config.CacheTo, "registry", "inline")
	if err := errors.Join(tagsErr, hostsErr, importsErr, exportsErr); err != nil {
		return nil, err
	}
	var importRefs []string
	for _, cache := range imports {
		importRefs = append(importRefs, cache.Attrs["ref"])
	}
	attrs := map[string]string{
		"platform":   b.platform,
		"target":     config.Target,
		"add-hosts":  hosts,
		"cache-from": strings.Join(importRefs, ","),
		"no-cache":   strings.Join(config.NoCacheFilter, ","),
		"ulimit":     ulimits(config.Ulimits),
	}
	maps.DeleteFunc(attrs, func(_, value string) bool { return value == "" })
	if config.NoCache {
		attrs["no-cache"] = ""
	}
	if b.pulls() {
		attrs["image-resolve-mode"] = "pull"
	}
	if config.ShmSize > 0 {
		attrs["shm-size"] = strconv.FormatInt(int64(config.ShmSize), 10)
	}
	for name, value := range b.args() {
		attrs["build-arg:"+name] = value
	}
	for name, value := range config.Labels {
		attrs["label:"+name] = value
	}
	if inline, _ := strconv.ParseBool(attrs["build-arg:BUILDKIT_INLINE_CACHE"]); inline && len(exports) == 0 {
		exports = append(exports, &control.CacheOptionsEntry{Type: "inline"})
	}
	entitlements := slices.Clone(config.Entitlements)
	if config.Network == "host" || config.Network == "none" {
		attrs["force-network-mode"] = config.Network
	}
	if config.Network == "host" {
		entitlements = append(entitlements, "network.host")
	}
	if config.Privileged {
		entitlements = append(entitlements, "security.insecure")
	}
	exporter := &control.Exporter{Type: "moby", Attrs: map[string]string{"name": strings.Join(tags, ",")}}
	return &control.SolveRequest{
		Frontend: "dockerfile.v0",
		SourcePolicy: &policy.Policy{Version: 1, Rules: []*policy.Rule{
			// Anyone could publish under that name on Docker Hub.
			{
				Action: policy.PolicyAction_DENY, Selector: &policy.Selector{
					Identifier: "docker-image://docker.io/" + model.BuiltPrefix + "*",
				},
			},
		}},
		FrontendAttrs: attrs,
		Cache:         &control.CacheOptions{Imports: imports, Exports: exports},
		Entitlements:  slices.Compact(slices.Sorted(slices.Values(entitlements))),
		Exporters:     []*control.Exporter{exporter},
		// Before Docker 26 only these are read.
		ExporterDeprecated:      exporter.Type,
		ExporterAttrsDeprecated: exporter.Attrs,
	}, nil
}

// args returns the file's build arguments, over those that docker build adds.
func (b build) args() map[string]string {
	args := map[string]string{}
	if epoch := b.docker.env.get("SOURCE_DATE_EPOCH"); epoch != "" {
		args["SOURCE_DATE_EPOCH"] = epoch
	}
	given := b.service.Build.Args
	if config, err := b.docker.env.config(); err == nil {
		given = config.ParseProxyConfig(b.api.DaemonHost(), maps.Clone(given))
	}
	for name, value := range given {
		if value != nil {
			args[name] = *value
		} else if inherited, ok := b.project.Environment[name]; ok {
			args[name] = inherited
		}
	}
	return args
}

func (b build) extraHosts(ctx context.Context) (string, error) {
	var entries []string
	hosts := b.service.Build.ExtraHosts
	for _, name := range slices.Sorted(maps.Keys(hosts)) {
		for _, address := range hosts[name] {
			if address == "host-gateway" {
				var err error
				if address, err = b.hostGateway(ctx); err != nil {
					return "", fmt.Errorf("build.extra_hosts: %s: %w", name, err)
				}
			}
			entries = append(entries, name+"="+address)
		}
	}
	return strings.Join(entries, ","), nil
}

func (b build) hostGateway(ctx context.Context) (string, error) {
	workers, err := b.buildkit.ListWorkers(ctx, &control.ListWorkersRequest{})
	for _, worker := range workers.GetRecord() {
		if addresses := worker.Labels["org.mobyproject.buildkit.worker.moby.host-gateway-ip"]; addresses != "" {
			first, _, _ := strings.Cut(addresses, ",")
			return first, nil
		}
	}
	return "", cmp.Or(err,
		errors.New("your Docker does not tell builds what host-gateway is; upgrade it, or write the address"))
}

func ulimits(limits map[string]*types.UlimitsConfig) string {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		limit := limits[name]
		entries = append(entries,
			fmt.Sprintf("%s=%d:%d", name, cmp.Or(limit.Single, limit.Soft), cmp.Or(limit.Single, limit.Hard)))
	}
	return strings.Join(entries, ",")
}

// caches reads entries of the form IMAGE or type=TYPE[,KEY=VALUE]...
func caches(key string, entries []string, kinds ...string) (caches []*control.CacheOptionsEntry, err error) {
	for _, entry := range entries {
		attrs := map[string]string{"type": "registry", "ref": entry}
		if strings.Contains(entry, "=") {
			clear(attrs)
			for field := range strings.SplitSeq(entry, ",") {
				name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
				attrs[strings.ToLower(name)] = value
			}
		}
		kind := attrs["type"]
		if !slices.Contains(kinds, kind) {
			return nil, fmt.Errorf("build.%s: Tug has no cache of type %q; use %s, or remove the entry",
				key, kind, strings.Join(kinds, " or "))
		}
		if kind == "registry" && attrs["ref"] == "" {
			return nil, fmt.Errorf("build.%s: a registry cache needs ref=IMAGE", key)
		}
		if imagesource.IsOwnName(attrs["ref"]) {
			return nil, fmt.Errorf("build.%s: %s is one of Tug's own names, which no registry has; remove the entry",
				key, attrs["ref"])
		}
		delete(attrs, "type")
		caches = append(caches, &control.CacheOptionsEntry{Type: kind, Attrs: attrs})
	}
	return caches, nil
}
