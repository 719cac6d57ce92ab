// Package install tries Tug as it is installed, on test hosts with systemd and ufw. `make install-trial` runs it.
package install
