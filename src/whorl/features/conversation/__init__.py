"""What shapes a conversation: compaction, history, branches, attachments, retries and the like."""
