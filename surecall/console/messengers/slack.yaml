# The Slack app that posts Surecall's cards. Paste this into "Create New App", "From a manifest".
display_information:
  name: Surecall
  description: Approve or reject what an agent wants to do
  background_color: "#17635a"
features:
  bot_user:
    display_name: Surecall
  app_home: # for the calls that only their own user confirms
    messages_tab_enabled: true
    messages_tab_read_only_enabled: true
oauth_config:
  scopes:
    bot: ["chat:write"]
settings:
  interactivity:
    is_enabled: true
  socket_mode_enabled: true
