#pragma once

namespace lapidary {

// From the first call on, SIGINT, SIGTERM, SIGUSR1 and SIGHUP are noted instead of ending the
// process. The same signal a second or more later ends it, unless that is SIGHUP.
void CatchStopSignals();
// They end the process again.
void ReleaseStopSignals();

// The first that has come, or 0.
int StopSignal();

}  // namespace lapidary
