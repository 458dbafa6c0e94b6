"""Random draws and dropout. An element's draw follows from its position, so tiles are independent."""
