"""What each view of the page shows, worked out here so that the browser only lays it out."""
