# Merge these into your Nav2 parameters to plan around the glass map. They have not been run in Nav2.

# Start nav2_map_server's costmap_filter_info_server with this name, under a lifecycle manager.
glass_filter_info_server:
  ros__parameters:
    type: 0  # keepout
    filter_info_topic: /glass_filter_info
    mask_topic: /clearpane/keepout_mask
    base: 0.0
    multiplier: 1.0

global_costmap:
  global_costmap:
    ros__parameters:
      # The costmap's own inflation layer does not apply to filters.
      filters: [glass_keepout, glass_keepout_inflation]
      glass_keepout:
        plugin: nav2_costmap_2d::KeepoutFilter
        filter_info_topic: /glass_filter_info
      glass_keepout_inflation:  # use the values of your inflation_layer
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.55
        cost_scaling_factor: 3.0
