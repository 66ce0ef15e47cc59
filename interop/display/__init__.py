"""Reports as text and as HTML. They are imported when one is first shown."""
