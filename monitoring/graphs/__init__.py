"""Charts, their exports, the dashboard, the link and device pages, and the weathermap."""
