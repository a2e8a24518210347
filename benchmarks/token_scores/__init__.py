"""Whether replacing old outputs costs any score: the same tasks with `replaceOldOutputs` on and off."""
