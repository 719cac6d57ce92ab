// Package upgrade tries this checkout against each release in releases.txt, which it builds from git history.
package upgrade
