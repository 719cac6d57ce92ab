package journal

import (
	"bytes"
	"os"
	"syscall"
	"time"
)

// append adds whole lines to a log. It returns how many of their bytes it wrote, and how much of the disk that took.
func (s Store) append(log string, lines []byte) (written int, taken int64, err error) {
	folder := s.folder(log)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return 0, 0, err
	}
	// With the lock, only the last segment ever grows, which readers rely on.
	lock, err := os.Open(folder)
	if err != nil {
		return 0, 0, err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return 0, 0, err
	}
	list, err := segments(folder)
	if err != nil {
		return 0, 0, err
	}
	last, size := segment{}, int64(0)
	open := len(list) > 0
	if open {
		last = list[len(list)-1]
		size, open = s.takesMore(folder, last)
	}
	for ; written < len(lines) && err == nil; open = false {
		if !open {
			last, size = segment{number: last.number + 1, begun: time.Now().Unix()}, 0
		}
		var n int
		n, err = appendFile(last.path(folder), linesUpTo(lines[written:], s.segmentSize()-size))
		written += n
		taken += onDisk(size+int64(n)) - onDisk(size)
	}
	return written, taken, err
}

// takesMore returns a segment's size, and whether lines may follow. None follow a torn line, which so stays the last.
func (s Store) takesMore(folder string, g segment) (size int64, ok bool) {
	file, err := os.Open(g.path(folder))
	if err != nil {
		return 0, false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() >= s.segmentSize() || time.Since(time.Unix(g.begun, 0)).Abs() >= segmentSpan {
		return 0, false
	}
	end := []byte{'\n'}
	if info.Size() > 0 {
		_, err = file.ReadAt(end, info.Size()-1)
	}
	return info.Size(), err == nil && end[0] == '\n'
}

// linesUpTo returns the lines that begin within the first size bytes.
func linesUpTo(lines []byte, size int64) []byte {
	last := int(min(size, int64(len(lines)))) - 1
	return lines[:last+bytes.IndexByte(lines[last:], '\n')+1]
}

func appendFile(path string, data []byte) (int, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return file.Write(data)
}

func onDisk(size int64) int64 { return (size + blockSize - 1) / blockSize * blockSize }
