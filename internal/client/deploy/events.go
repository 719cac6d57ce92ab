package deploy

import (
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Event is news of a release, or of the work that comes before it. It is one of the types in this file.
type Event interface{ event() }

// Notices are things that the user should know, a sentence each.
type Notices []string

// BuildOutput is a line from the build or the push of a service's image.
type BuildOutput struct{ Service, Line string }

// ImageFallback says that a node could not get an image, which is therefore sent from this machine's Docker.
type ImageFallback struct {
	Image   string
	Failure *tugv1.Failure
}

// UploadProgress counts bytes. It comes every few seconds.
type UploadProgress struct{ Sent, Total int64 }

// Uploaded says that the controller has all files and images. It does not come if the controller lacked none.
type Uploaded struct{ Total int64 }

// SecretsStored comes before the release that the new values may need.
type SecretsStored struct {
	Project  string
	Response *tugv1.SetSecretsResponse
}

// Proposed is the plan of a release that waits to be confirmed.
type Proposed struct{ Plan *tugv1.DeployResponse }

// Accepted says that the controller has stored a release. Detached means that the release is not followed.
type Accepted struct {
	Response *tugv1.DeployResponse
	Detached bool
}

// Progress is the project's status, after each change while a release or its undoing is followed.
type Progress struct{ Project *tugv1.ProjectStatus }

// ControllerLost says that the connection has broken, and is being tried again.
type ControllerLost struct{}

// WatchEnded ends a series of Progress and ControllerLost.
type WatchEnded struct{}

// Failed says why a release failed, if there is more to wait for. The final error then does not repeat the cause.
type Failed struct{ Err error }

// RollingBack names the release that undoes a failed release, and is followed next.
type RollingBack struct{ Release *tugv1.Release }

// AwaitingRevert names the services that are going back to what they ran before a release that failed.
type AwaitingRevert struct {
	Services []string
	Limit    time.Duration
}

// Serving says that the release has succeeded. Unchanged means that it was serving already.
type Serving struct {
	Release   *tugv1.Release
	Project   *tugv1.ProjectStatus
	Unchanged bool
	// File is the project as it was deployed. It is nil for a release that comes from no file, such as a rollback.
	File *tugv1.Project
}

// AwaitingCertificates names the hosts whose first certificates are being ordered.
type AwaitingCertificates struct {
	Hosts []string
	Limit time.Duration
}

// CertificateNews is a certificate that has just been issued, whose renewal has a problem, or whose order waits for DNS.
type CertificateNews struct{ Certificate *tugv1.CertificateStatus }

func (Notices) event()              {}
func (BuildOutput) event()          {}
func (ImageFallback) event()        {}
func (UploadProgress) event()       {}
func (Uploaded) event()             {}
func (SecretsStored) event()        {}
func (Proposed) event()             {}
func (Accepted) event()             {}
func (Progress) event()             {}
func (ControllerLost) event()       {}
func (WatchEnded) event()           {}
func (Failed) event()               {}
func (RollingBack) event()          {}
func (AwaitingRevert) event()       {}
func (Serving) event()              {}
func (AwaitingCertificates) event() {}
func (CertificateNews) event()      {}
