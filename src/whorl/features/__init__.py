"""Everything beyond the bare loop. No feature imports another; `server/host/feature_list.py` lists them."""
