"""The kinds of task that come with tab_bench: tables and ABX items."""
