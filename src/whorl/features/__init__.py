"""Everything beyond the bare loop. No feature imports another; `whorl.server.host.order` lines them up."""
