"""The operator that turns texts and chats into token ids."""
