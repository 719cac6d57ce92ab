// Package install tries Tug as it is installed, on test hosts. `make install-trial` runs it.
package install
