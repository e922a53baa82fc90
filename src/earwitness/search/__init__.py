"""Questions to many timelines: find by order, count by the clock, cut out what was found."""
