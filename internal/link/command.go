package link

// The limits on a command's standard input, which tugv1.CommandInput explains.
const (
	// InputPart is the most bytes in one message.
	InputPart = 64 << 10
	// InputWindow is the most messages that may be on their way.
	InputWindow = 32
)
