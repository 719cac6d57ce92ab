package destination

import (
	"regexp"
	"slices"
	"strings"
)

// backend is one of restic's kinds of remote repository.
type backend struct {
	// form matches what follows the scheme.
	form    *regexp.Regexp
	example string
	// colonBeforePath says that the repository is written BUCKET:PATH.
	colonBeforePath bool
	// variables are all that it may be given. One that ends in "_" is a prefix.
	variables []string
	// needs has sets of variables. One of each set must be given.
	needs [][]string
}

const googleCredentials = "GOOGLE_APPLICATION_CREDENTIALS"

var (
	bucketAndPath = regexp.MustCompile(`^[^:/]+(:.*)?$`)
	variableName  = regexp.MustCompile(`^[A-Z0-9_]+$`)
)

var backends = map[string]backend{
	"s3": {
		form:    regexp.MustCompile(`^(https?://)?[^/?#@]*[^/?#@:]/[^/?#][^?#]*$`),
		example: "s3:s3.amazonaws.com/BUCKET/PATH",
		variables: []string{
			"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_DEFAULT_REGION",
		},
		needs: [][]string{{"AWS_ACCESS_KEY_ID"}, {"AWS_SECRET_ACCESS_KEY"}},
	},
	"sftp": {form: regexp.MustCompile(`.`), example: sftpExample},
	"rest": {
		form: regexp.MustCompile(`^https?://[^/?#]+(/[^?#]*)?$`), example: "rest:https://USER:PASSWORD@HOST:8000/PATH",
		variables: []string{"RESTIC_REST_USERNAME", "RESTIC_REST_PASSWORD"},
	},
	"b2": {
		form: bucketAndPath, example: "b2:BUCKET:PATH", colonBeforePath: true,
		variables: []string{"B2_ACCOUNT_ID", "B2_ACCOUNT_KEY"},
		needs:     [][]string{{"B2_ACCOUNT_ID"}, {"B2_ACCOUNT_KEY"}},
	},
	"azure": {
		form: bucketAndPath, example: "azure:CONTAINER:/PATH", colonBeforePath: true,
		variables: []string{"AZURE_ACCOUNT_NAME", "AZURE_ACCOUNT_KEY", "AZURE_ACCOUNT_SAS", "AZURE_ENDPOINT_SUFFIX"},
		needs:     [][]string{{"AZURE_ACCOUNT_NAME"}, {"AZURE_ACCOUNT_KEY", "AZURE_ACCOUNT_SAS"}},
	},
	"gs": {
		form: bucketAndPath, example: "gs:BUCKET:/PATH", colonBeforePath: true,
		variables: []string{"GOOGLE_PROJECT_ID", "GOOGLE_ACCESS_TOKEN"},
	},
	"swift": {
		form: regexp.MustCompile(`^[^:/]+(:(/.*)?)?$`), example: "swift:CONTAINER:/PATH", colonBeforePath: true,
		variables: []string{
			"OS_AUTH_URL", "OS_REGION_NAME", "OS_USERNAME", "OS_USER_ID", "OS_PASSWORD", "OS_TENANT_ID", "OS_TENANT_NAME",
			"OS_USER_DOMAIN_NAME", "OS_USER_DOMAIN_ID", "OS_PROJECT_NAME", "OS_PROJECT_DOMAIN_NAME", "OS_PROJECT_DOMAIN_ID",
			"OS_TRUST_ID", "OS_APPLICATION_CREDENTIAL_", "OS_STORAGE_URL", "OS_AUTH_TOKEN", "ST_AUTH", "ST_USER", "ST_KEY",
		},
	},
	"rclone": {
		form: regexp.MustCompile(`^[^:/]+:.*$`), example: "rclone:REMOTE:PATH", variables: []string{"RCLONE_CONFIG_"},
	},
}

// backendOf returns the zero backend for a local folder.
func backendOf(repository string) backend {
	scheme, _, _ := strings.Cut(repository, ":")
	return backends[scheme]
}

func (b backend) uses(name string) bool {
	return variableName.MatchString(name) && slices.ContainsFunc(b.variables, func(known string) bool {
		return name == known || strings.HasSuffix(known, "_") && strings.HasPrefix(name, known)
	})
}
