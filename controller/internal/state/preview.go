package state

import tugv1 "github.com/tugctl/tug/gen/tug/v1"

// IsPreview reports whether the project removes itself when its time is up.
func (p *Project) IsPreview() bool { return p.State.Preview != nil }

// SkipsBackups reports whether the project is a preview whose file does not ask for backups.
func (p *Project) SkipsBackups() bool { return p.IsPreview() && !p.previewPolicy().GetBackups() }

// SkipsSchedules reports whether the project is a preview whose file does not ask for its jobs' schedules.
func (p *Project) SkipsSchedules() bool { return p.IsPreview() && !p.previewPolicy().GetSchedules() }

// previewPolicy is that of the newest release that defines a service.
func (p *Project) previewPolicy() *tugv1.PreviewPolicy {
	var newest uint64
	for _, number := range p.State.Services {
		newest = max(newest, number)
	}
	return p.Definitions[newest].GetPreview()
}
