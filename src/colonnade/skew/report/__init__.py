"""Shows a comparison as text, as JSON and as HTML with plots."""
