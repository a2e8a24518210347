"""Everything beyond the bare loop. No feature imports another; `whorl.server.host.feature_list` lines them up."""
