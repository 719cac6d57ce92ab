package volume

import (
	"strconv"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// AtVolume returns the place of the volume with that name in Docker.
func AtVolume(name string) *tugv1.DataPlace {
	return &tugv1.DataPlace{Place: &tugv1.DataPlace_Volume{Volume: name}}
}

// AtPath returns the place of a persistent directory.
func AtPath(path string) *tugv1.DataPlace {
	return &tugv1.DataPlace{Place: &tugv1.DataPlace_Path{Path: path}}
}

// AtHostPath returns the place of an absolute path.
func AtHostPath(path string) *tugv1.DataPlace {
	return &tugv1.DataPlace{Place: &tugv1.DataPlace_HostPath{HostPath: path}}
}

// PlaceOf returns where a pin's data is on its node. It is nil for host paths, of which one pin stands for many.
func PlaceOf(pin *tugv1.Pin) (place *tugv1.DataPlace) {
	switch KindOf(pin) {
	case Named, Anonymous:
		place = AtVolume(pin.GetVolume())
	case Directory:
		place = AtPath(pin.GetPath())
	case HostPaths:
	}
	return place
}

// PlaceName returns what a user calls the data at a place. It differs for any two places of a project.
func PlaceName(place *tugv1.DataPlace) string {
	if path := place.GetPath(); path != "" {
		return "./" + path
	}
	return place.GetVolume() + place.GetHostPath()
}

// NextSerial returns a number that the project has never used, and that follows the clock, in milliseconds.
// It so stays new when the project's record is restored from a backup, or is removed and made again.
func NextSerial(s *tugv1.ProjectState, now time.Time) uint64 {
	s.DataSerial = max(s.GetDataSerial()+1, uint64(now.UnixMilli()))
	return s.DataSerial
}

// SerialID returns a serial as the ID of a copy or a backup.
func SerialID(serial uint64) string { return strconv.FormatUint(serial, 36) }

// SerialTime returns about when a serial was made.
func SerialTime(serial uint64) time.Time { return time.UnixMilli(int64(serial)) }

// IDTime is SerialTime for what SerialID has returned. For any other text it is long ago.
func IDTime(id string) time.Time {
	serial, err := strconv.ParseUint(id, 36, 63)
	if err != nil {
		return time.Time{}
	}
	return SerialTime(serial)
}
