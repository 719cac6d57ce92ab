package authz

// rule says who may make one call.
type rule struct {
	who   audience
	scope scope
}

// audience is a kind of caller.
type audience int

const (
	// anyone needs no certificate: the request carries a proof of its own.
	anyone audience = iota + 1
	// members are all who hold a valid certificate.
	members
	nodes
	controllers
	// The rest are operators with that role or a higher one.
	readers
	deployers
	admins
)

// scope says how a call treats a credential that is limited to projects.
type scope int

const (
	// wholeCluster is refused to such a credential.
	wholeCluster scope = iota
	// oneProject needs the request's field "project", in a stream the first message's, to name one of its projects.
	oneProject
	// insideProject is oneProject for a call that enters a project's containers, or decides what they
	// run. It also needs the project to have nothing that the credential could not deploy itself.
	insideProject
	// filtered is oneProject if the request names a project. Otherwise the handler drops what Caller.Sees denies.
	filtered
	// common reveals nothing about any project.
	common
)

// HasRule reports whether an RPC, named as "/SERVICE/METHOD", has a row in rules.
func HasRule(method string) bool { return rules[method].who != 0 }

// rules has one row for each RPC. An RPC without a row is refused to everyone.
var rules = map[string]rule{
	"/tug.v1.OperatorService/GetProject":   {readers, oneProject},
	"/tug.v1.OperatorService/ListReleases": {readers, oneProject},
	"/tug.v1.OperatorService/WatchRelease": {readers, oneProject},
	"/tug.v1.OperatorService/Logs":         {readers, oneProject},
	"/tug.v1.OperatorService/ListSecrets":  {readers, oneProject},
	"/tug.v1.OperatorService/ListProjects": {readers, filtered},
	"/tug.v1.OperatorService/ListVolumes":  {readers, filtered},
	"/tug.v1.OperatorService/ListNodes":    {readers, common},
	"/tug.v1.OperatorService/ListLogins":   {readers, wholeCluster},

	"/tug.v1.OperatorService/GetInputs":        {deployers, oneProject},
	"/tug.v1.OperatorService/FindMissingBlobs": {deployers, filtered},
	"/tug.v1.OperatorService/PutBlobs":         {deployers, common},
	"/tug.v1.OperatorService/Deploy":           {deployers, insideProject},
	"/tug.v1.OperatorService/Rollback":         {deployers, insideProject},
	"/tug.v1.OperatorService/SetSecrets":       {deployers, insideProject},
	"/tug.v1.OperatorService/RemoveSecret":     {deployers, insideProject},
	"/tug.v1.OperatorService/RemoveProject":    {deployers, insideProject},

	"/tug.v1.OperatorService/Scale":         {deployers, insideProject},
	"/tug.v1.OperatorService/Restart":       {deployers, insideProject},
	"/tug.v1.OperatorService/WatchProjects": {readers, filtered},
	"/tug.v1.EventService/WatchEvents":      {readers, filtered},

	"/tug.v1.OperatorService/RemoveVolume":    {admins, insideProject},
	"/tug.v1.OperatorService/CreateNodeToken": {admins, wholeCluster},
	"/tug.v1.OperatorService/LabelNode":       {admins, wholeCluster},
	"/tug.v1.OperatorService/DrainNode":       {admins, wholeCluster},
	"/tug.v1.OperatorService/ResumeNode":      {admins, wholeCluster},
	"/tug.v1.OperatorService/RemoveNode":      {admins, wholeCluster},
	"/tug.v1.OperatorService/ConfirmRestore":  {admins, wholeCluster},
	"/tug.v1.OperatorService/Backup":          {admins, wholeCluster},
	"/tug.v1.OperatorService/SetLogin":        {admins, wholeCluster},
	"/tug.v1.OperatorService/RemoveLogin":     {admins, wholeCluster},

	"/tug.v1.ControllerService/ListControllers":       {readers, wholeCluster},
	"/tug.v1.ControllerService/CreateControllerToken": {admins, wholeCluster},
	"/tug.v1.ControllerService/RemoveController":      {admins, wholeCluster},

	"/tug.v1.CredentialService/CreateCredential": {admins, wholeCluster},
	"/tug.v1.CredentialService/ListCredentials":  {admins, wholeCluster},
	"/tug.v1.CredentialService/RevokeCredential": {admins, wholeCluster},

	"/tug.v1.DnsService/ListDnsZones":  {readers, wholeCluster},
	"/tug.v1.DnsService/SetDnsZone":    {admins, wholeCluster},
	"/tug.v1.DnsService/RemoveDnsZone": {admins, wholeCluster},

	"/tug.v1.AlertService/ListAlerts":          {readers, filtered},
	"/tug.v1.AlertService/ListAlertReceivers":  {readers, wholeCluster},
	"/tug.v1.AlertService/SetAlertReceiver":    {admins, wholeCluster},
	"/tug.v1.AlertService/RemoveAlertReceiver": {admins, wholeCluster},
	"/tug.v1.AlertService/TestAlertReceivers":  {admins, wholeCluster},

	"/tug.v1.TransferService/MoveVolume":  {deployers, insideProject},
	"/tug.v1.TransferService/RestoreData": {deployers, insideProject},
	"/tug.v1.TransferService/MoveOffNode": {admins, wholeCluster},

	"/tug.v1.StopService/StopServices":  {deployers, insideProject},
	"/tug.v1.StopService/StartServices": {deployers, insideProject},

	"/tug.v1.BackupService/ListBackups":  {readers, filtered},
	"/tug.v1.BackupService/RunBackup":    {deployers, insideProject},
	"/tug.v1.BackupService/VerifyBackup": {deployers, insideProject},

	"/tug.v1.JobService/ListJobs":    {readers, oneProject},
	"/tug.v1.JobService/WatchJobRun": {readers, oneProject},
	"/tug.v1.JobService/RunJob":      {deployers, insideProject},
	"/tug.v1.JobService/StopJobRun":  {deployers, insideProject},

	"/tug.v1.RepositoryService/InitBackups":           {admins, wholeCluster},
	"/tug.v1.RepositoryService/GetRecoveryKey":        {admins, wholeCluster},
	"/tug.v1.RepositoryService/GetRecipient":          {admins, wholeCluster},
	"/tug.v1.RepositoryService/GetRepositoryPassword": {admins, insideProject},
	"/tug.v1.RepositoryService/OpenRepository":        {who: nodes},
	"/tug.v1.RepositoryService/CheckRepositoryAccess": {who: nodes},

	"/tug.v1.StatsService/GetStats":        {readers, filtered},
	"/tug.v1.StatsService/GetStatsHistory": {readers, filtered},
	"/tug.v1.StatsSourceService/SendStats": {who: nodes},

	"/tug.v1.AccessLogService/ReadAccessLog":    {readers, oneProject},
	"/tug.v1.AccessSourceService/SendAccessLog": {who: nodes},

	"/tug.v1.ExecService/Exec":     {deployers, insideProject},
	"/tug.v1.AttachService/Attach": {who: nodes},

	"/tug.v1.PipeService/OpenPipe":    {deployers, insideProject},
	"/tug.v1.PipeEndService/JoinPipe": {who: nodes},

	"/tug.v1.AgentService/Join":     {who: anyone},
	"/tug.v1.AgentService/Renew":    {who: anyone},
	"/tug.v1.AgentService/Session":  {who: nodes},
	"/tug.v1.AgentService/SendLogs": {who: nodes},
	"/tug.v1.AgentService/GetBlobs": {who: nodes},
	"/tug.v1.AgentService/Preview":  {who: nodes},

	"/tug.v1.DoctorService/Diagnose":   {readers, wholeCluster},
	"/tug.v1.DoctorService/GetVersion": {readers, common},
	"/tug.v1.CheckupService/Checkup":   {who: nodes},

	"/tug.v1.MemberService/BeginJoin":    {who: anyone},
	"/tug.v1.MemberService/FinishJoin":   {who: controllers},
	"/tug.v1.MemberService/CheckMember":  {who: controllers},
	"/tug.v1.MirrorService/Follow":       {who: controllers},
	"/tug.v1.MirrorService/CompareBlobs": {who: controllers},
	"/tug.v1.MirrorService/PullBlobs":    {who: controllers},
	"/tug.v1.MirrorService/PushBlobs":    {who: controllers},

	"/grpc.health.v1.Health/Check":                                   {members, common},
	"/grpc.health.v1.Health/List":                                    {members, common},
	"/grpc.health.v1.Health/Watch":                                   {members, common},
	"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      {members, common},
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": {members, common},
}
