"""The levels above events: sub-activities, activities and chapters."""
