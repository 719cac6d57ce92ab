package describe

import tugv1 "github.com/tugctl/tug/gen/tug/v1"

// Preview says in a sentence when a preview removes itself.
func Preview(p *tugv1.PreviewStatus) string {
	if p.GetExpiresAt() == nil {
		return "Preview: its time stands still since the cluster was restored; " +
			"an admin can deploy it with --ttl, or remove it with `tugctl rm --volumes`"
	}
	return "Preview: removes itself, with its volumes and secrets, at " + LocalTime(p.GetExpiresAt())
}
