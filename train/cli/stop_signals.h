#pragma once

namespace lapidary {

// From the first call on, SIGINT, SIGTERM, SIGUSR1 and SIGHUP are noted instead of ending the
// process. The same signal a second or more later ends it, unless that is SIGHUP.
void CatchStopSignals();
// They end the process again.
void ReleaseStopSignals();

// Open MPI's mpirun stops a job with SIGTERM and, a quarter of a second later, SIGKILL: too soon
// for a save. So this forks, before any thread exists, and returns only in the child, which does
// the work. The parent takes the SIGKILL in its place, or else ends as the child does. One that
// `speaks` then logs to the terminal, since mpirun no longer passes its lines on.
void OutliveLauncher(bool speaks);

// The first that has come, or 0.
int StopSignal();

}  // namespace lapidary
