# A Slack app for infinity. Paste this at https://api.slack.com/apps, under "Create New App", "From a manifest".
display_information:
  name: infinity
  description: Your agents, and their approvals
features:
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  bot_user:
    display_name: infinity
    always_online: false
oauth_config:
  scopes:
    bot:
      - app_mentions:read
      - chat:write
      - files:read
      - reactions:write
      - im:history
      - im:read
      # With these, it finds the mentions from while the daemon was down.
      - channels:history
      - channels:read
      - groups:history
      - groups:read
settings:
  event_subscriptions:
    bot_events:
      - app_mention
      - message.im
  interactivity:
    is_enabled: true
  socket_mode_enabled: true
  token_rotation_enabled: false
