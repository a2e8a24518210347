"""The names that every kernel has of its own. The features' commands add more."""

PRELOADED = (
    *("bash", "edit", "attach_image", "webfetch", "history"),
    *("rlm", "ChildFailed", "llm_query", "llm_query_batched", "QueryFailed"),
)
